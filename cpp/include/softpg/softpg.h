/* softpg's C interface. It works on the caller's buffers, and no step allocates unless its
 * network has over 5,000 inputs and hidden units.
 *
 * A function returns SOFTPG_OK, or SOFTPG_ERROR having changed no weight. softpg_last_error() then
 * says why. Matrices are row-major, and a pointer marked optional may be NULL.
 * Threads may use separate buffers freely. C++ users have softpg.hpp, which throws instead. */
#ifndef SOFTPG_H
#define SOFTPG_H

#include <float.h>
#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { SOFTPG_OK = 0, SOFTPG_ERROR = 1 };
enum { SOFTPG_REG = 0, SOFTPG_ALT = 1, SOFTPG_GUARDED = 2, SOFTPG_DEFAULT = 4 };
#define SOFTPG_EXTENDED INT64_C(0x5850677074666F73)

/* The latest error on this thread. */
const char* softpg_last_error(void);

/* One learner: a map from features to logits and a value, with its step sizes. If both of those
 * are 0 it is frozen, and no call changes it. They and gamma may be assigned to between calls. */
typedef struct softpg_policy {
  /* [features, softpg_width(actions)]: the logits, the value, then padding. NULL for a network. */
  double* weights;
  int64_t features;
  int64_t actions;      /* With candidates: the scorer's outputs, as docs/formats.md describes. */
  int64_t active;       /* The features that one observation has: 1 for a table. */
  double feature_scale; /* Multiplies every feature: 1 for a table. */
  int64_t estimator;
  double lr;
  double critic_lr;
  double gamma; /* The discount per unit of time. */
  /* How softpg_encode reads an observation. A table made by hand needs none of it. */
  int64_t dimensions;
  int64_t grids;       /* 0 for a linear model or a network. */
  const double* coder; /* [4 + grids, dimensions], as docs/formats.md describes */
  /* Running statistics and networks, which are softpg's own. `extras` is read only if `extended` is
   * SOFTPG_EXTENDED, so a policy made by hand need not set either. */
  int64_t extended;
  struct softpg_extras* extras;
} softpg_policy;

static inline int64_t softpg_width(int64_t actions) { return (actions + 4) / 4 * 4; }

/* A step size that suits the model. */
#define SOFTPG_AUTO (-DBL_MAX)

/* For a new policy. Start from softpg_default_options(), which gives the values shown. */
typedef struct softpg_options {
  double lr;           /* SOFTPG_AUTO */
  double critic_lr;    /* SOFTPG_AUTO */
  double gamma;        /* 0.99 */
  bool average_reward; /* false. For tasks that never end, in place of gamma. */
  double reward_lr;    /* 0.01: the average reward's step size. */
  int64_t tiles;       /* 4, along each dimension. */
  int64_t tilings;     /* 8 */
  bool tanh;           /* false: a network's units are ReLUs. */
  bool candidates;     /* false. If true, `actions` is the number of features of a candidate. */
  uint64_t seed;       /* 0, for a network's first weights. */
  int64_t marker;      /* Shows that the other fields were set. Leave it alone. */
} softpg_options;

softpg_options softpg_default_options(void);

/* New policies, as Python's ActorCritic makes them: they learn alike in any units. `options` is
 * optional. A policy that is made or loaded owns its memory until softpg_free. */
int softpg_new_table(int64_t states, int64_t actions, double lr, double critic_lr, double gamma,
                     softpg_policy** policy);
int softpg_new_table_with(int64_t states, int64_t actions, const softpg_options* options,
                          softpg_policy** policy);
/* `low` and `high` [dimensions] are optional. If all are finite, they fix the tiles' range.
 * Otherwise it follows the observations, within the bounds that there are. */
int softpg_new_tiles(int64_t dimensions, int64_t actions, const double* low, const double* high,
                     const softpg_options* options, softpg_policy** policy);
int softpg_new_linear(int64_t dimensions, int64_t actions, const softpg_options* options,
                      softpg_policy** policy);
/* `hidden` [layers] has each layer's units. NULL, with 0 layers, gives two of 64. */
int softpg_new_network(int64_t dimensions, int64_t actions, const int64_t* hidden, int64_t layers,
                       const softpg_options* options, softpg_policy** policy);

/* Reads a file from softpg_save or Agent.export. */
int softpg_load(const char* path, softpg_policy** policy);
/* Writes any policy atomically, for softpg_load or Python's softpg.load. */
int softpg_save(const softpg_policy* policy, const char* path);
void softpg_free(softpg_policy* policy);

/* A decision is this many doubles, which start at 0. Keep one for each decision that overlaps.
 * After softpg_act it begins with the probabilities [actions]. */
int64_t softpg_decision_size(const softpg_policy* policy);

/* Picks the action at `uniform`, a random number in [0, 1). An observation is [dimensions] or, with
 * no coder, the state's number. `mask` is optional, and true at the legal actions. */
int softpg_act(const softpg_policy* policy, double* decision, const double* observation,
               double uniform, const bool* mask, int64_t* action);

/* A policy with candidates uses the next three in place of those two.
 *
 * The features of each candidate, or 0 for a policy with a fixed list of actions. */
int64_t softpg_candidate_features(const softpg_policy* policy);

/* The doubles of a decision among up to `room` candidates, or 0 unless that is from 0 to 65,536.
 * The probabilities [room] start at decision + softpg_decision_size(policy). */
int64_t softpg_decision_size_among(const softpg_policy* policy, int64_t room);

/* Picks a row of `candidates` [count, features], which the decision keeps a copy of. `room` is what
 * the decision was sized for, and `mask` [count] is optional. */
int softpg_act_among(const softpg_policy* policy, double* decision, int64_t room,
                     const double* observation, const double* candidates, int64_t count,
                     double uniform, const bool* mask, int64_t* action);

/* Learns from a decision's outcome, as ActorCritic does. What follows is discounted by
 * gamma^elapsed or, with average_reward, the step costs elapsed times that average. After
 * termination, `next_observation` is optional. */
int softpg_observe(const softpg_policy* policy, double* decision, double reward,
                   const double* next_observation, bool terminated, double elapsed);

/* The estimated reward per unit of time, of a policy with average_reward. */
int softpg_average_reward(const softpg_policy* policy, double* average);

/* The next four are the parts of a step, for a caller who works out the advantage. With
 * candidates, only softpg_encode and softpg_value apply.
 *
 * An observation's features: `rows` and `values`, each [active]. Only a linear model or a network
 * needs values; for others they are optional here and below. A table's one row is the state's
 * number. Each softpg_update lets one later observation here into the running moments. */
int softpg_encode(const softpg_policy* policy, const double* observation, int32_t* rows,
                  double* values);

/* Fills `probs` [actions], and picks the action at `uniform`, a random number in [0, 1).
 * `mask` is optional, and true at the legal actions. */
int softpg_decide(const softpg_policy* policy, const int32_t* rows, const double* values,
                  const bool* mask, double uniform, double* probs, int64_t* action);

int softpg_value(const softpg_policy* policy, const int32_t* rows, const double* values,
                 double* value);

/* Steps the policy and the critic along the advantage of a decision. */
int softpg_update(const softpg_policy* policy, const int32_t* rows, const double* values,
                  const double* probs, int64_t action, double advantage);

/* The array kernels, as in Python. Each also exists for float, with an f after its name.
 * Masks, `terminated`, `truncated` and `next_values` are optional. */
#define SOFTPG_DECLARE_ARRAY_KERNELS(T, f)                                                        \
  int softpg_softmax##f(const T* logits, int64_t rows, int64_t actions, const bool* mask,         \
                        double temperature, T* out);                                              \
  int softpg_sample##f(const T* logits, int64_t rows, int64_t actions, const bool* mask,          \
                       double temperature, const double* uniforms, int64_t* out);                 \
  /* weights += lr * the summed gradient. Give `states` for a table, or else dense `features`     \
   * [samples, height]. It allocates for over 1,024 logits, or as many weights with features. */  \
  int softpg_update_weights##f(T* weights, int64_t height, int64_t actions, int64_t samples,      \
                               const int64_t* states, const T* features, const int64_t* taken,    \
                               const T* advantages, double lr, int64_t estimator,                 \
                               const bool* mask, double temperature);                             \
  int softpg_reward_to_go##f(const T* rewards, int64_t steps, double gamma,                       \
                             const bool* terminated, const bool* truncated, const T* next_values, \
                             const bool* mask, T* out);

SOFTPG_DECLARE_ARRAY_KERNELS(double, )
SOFTPG_DECLARE_ARRAY_KERNELS(float, f)

#ifdef __cplusplus
}
#endif

#endif

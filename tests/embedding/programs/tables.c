/* Tables that no file gave. Prints the last probabilities of one made by hand, as in the first
 * release, and of a new one, on a bandit whose action a pays a. Then prints some errors. */
#include <stdio.h>
#include <string.h>

#include <softpg/softpg.h>

static void by_hand(softpg_policy* policy, double* weights) {
  memset(policy, 0xA5, sizeof *policy); /* What an automatic variable might hold. */
  policy->weights = weights;
  policy->features = policy->active = 1;
  policy->actions = 2;
  policy->feature_scale = policy->gamma = 1;
  policy->estimator = SOFTPG_GUARDED;
  policy->lr = policy->critic_lr = 0.1;
  policy->dimensions = policy->grids = 0;
  policy->coder = NULL;
}

static int play(const softpg_policy* policy, double* decision) {
  const double state = 0;
  int64_t action = 0;
  int failed = 0;
  for (int step = 0; step < 300 && !failed; ++step) {
    failed = softpg_act(policy, decision, &state, (step * 37 % 100 + 0.5) / 100, NULL, &action) ||
             softpg_observe(policy, decision, (double)action, &state, step % 5 == 0, 1);
  }
  return printf("%.17g\n", failed ? -1 : decision[1]);
}

int main(void) {
  softpg_policy own, *made = NULL;
  double weights[4] = {0}, decision[16] = {0}, probs[2], value = 0;
  const int32_t row = 0;
  int64_t action = 0;
  by_hand(&own, weights);
  for (int step = 0; step < 300; ++step) {
    softpg_decide(&own, &row, NULL, NULL, (step * 37 % 100 + 0.5) / 100, probs, &action);
    softpg_value(&own, &row, NULL, &value);
    softpg_update(&own, &row, NULL, probs, action,
                  (double)action + (step % 5 == 0 ? 0 : value) - value);
  }
  printf("%.17g\n", probs[1]);
  memset(weights, 0, sizeof weights);
  play(&own, decision);
  if (softpg_new_table(1, 2, 0.1, 0.05, 0.9, &made)) return 1;
  play(made, decision);
  softpg_free(made);
  own.estimator = SOFTPG_DEFAULT;
  if (softpg_update(&own, &row, NULL, probs, 0, 1)) puts(softpg_last_error());
  if (softpg_new_table(0, 2, 0.1, 0.05, 0.9, &made)) puts(softpg_last_error());
  if (softpg_new_table(1, 2, -1, 0.05, 0.9, &made)) puts(softpg_last_error());
  if (softpg_new_table(1, 2, 0.1, 0.05, 2, &made)) puts(softpg_last_error());
  return 0;
}

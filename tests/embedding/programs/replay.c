/* Loads a policy, then reads lines of "observation... action advantage". For each it prints the
 * probabilities and the value, and then updates. */
#include <stdio.h>

#include <softpg/softpg.h>

int main(int count, char** arguments) {
  softpg_policy* policy = NULL;
  double numbers[64], values[64], probs[64], value = 0;
  int32_t rows[64];
  int64_t drawn = 0;
  int failed = count < 2 || softpg_load(arguments[1], &policy);
  while (!failed) {
    const int64_t size = policy->dimensions;
    int64_t read = 0;
    while (read < size + 2 && scanf("%lf", numbers + read) == 1) ++read;
    if (read < size + 2) break;
    failed = softpg_encode(policy, numbers, rows, values) ||
             softpg_decide(policy, rows, values, NULL, 0.5, probs, &drawn) ||
             softpg_value(policy, rows, values, &value) ||
             softpg_update(policy, rows, values, probs, (int64_t)numbers[size], numbers[size + 1]);
    for (int64_t action = 0; !failed && action < policy->actions; ++action)
      printf("%.17g ", probs[action]);
    printf("%.17g\n", value);
  }
  if (failed) fputs(softpg_last_error(), stderr);
  softpg_free(policy);
  return failed;
}

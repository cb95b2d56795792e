// A program with many inlining decisions, for testing a new clang. It exits with 0.
#include <algorithm>
#include <map>
#include <string>
#include <vector>

int main(int argc, char **) {
  std::map<std::string, int> counts;
  for (int number = 0; number < 100 * argc; ++number)
    ++counts[std::to_string(number * number % 10)];

  std::vector<int> sorted;
  for (const auto &[digit, count] : counts)
    sorted.push_back(count);
  std::sort(sorted.begin(), sorted.end());
  return sorted == std::vector<int>{10, 10, 20, 20, 20, 20} ? 0 : 1;
}

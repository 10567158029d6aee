#include <iostream>
#include <map>
#include <stdexcept>
#include <string>

struct Noisy {
    ~Noisy() { std::cout << "unwound\n"; }
};

int main() {
    std::map<std::string, int> seen;
    for (std::string word; std::cin >> word;) {
        try {
            Noisy noisy;
            seen[word] += std::stoi(word);
        } catch (const std::invalid_argument &error) {
            std::cerr << word << ": " << error.what() << '\n';
        }
    }
    return static_cast<int>(seen.size());
}

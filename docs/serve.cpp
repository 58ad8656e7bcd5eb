// Runs a scripted tokenizer, or a model that returns a dict of tensors, on the texts of the command line.
#include <torch/script.h>

#include <iostream>

int main(int argc, char** argv) {
  if (argc < 2) {
    std::cerr << "usage: serve MODEL.pt [TEXT ...]\n";
    return 2;
  }
  torch::jit::Module model = torch::jit::load(argv[1]);

  c10::List<std::string> texts;  // UTF-8
  for (int i = 2; i < argc; ++i) texts.push_back(argv[i]);

  c10::InferenceMode no_gradients;
  auto batch = model.forward({texts}).toGenericDict();
  at::Tensor ids = batch.at("input_ids").toTensor();
  for (int64_t row = 0; row < ids.size(0); ++row) {
    for (int64_t column = 0; column < ids.size(1); ++column) std::cout << ids[row][column].item<int64_t>() << ' ';
    std::cout << '\n';
  }
}


// Appended to each candidate. load_inline puts PyTorch's headers before it, and generates the Python module.
void run(torch::Tensor x, torch::Tensor gamma, torch::Tensor beta, torch::Tensor y, int tokens, int width) {
    solve(x.data_ptr<float>(), gamma.data_ptr<float>(), beta.data_ptr<float>(), y.data_ptr<float>(), tokens, width);
}

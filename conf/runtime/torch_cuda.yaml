# @package measure
runtime: torch_cuda

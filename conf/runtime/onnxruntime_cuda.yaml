# @package measure
runtime: onnxruntime_cuda

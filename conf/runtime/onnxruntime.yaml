# @package measure
runtime: onnxruntime

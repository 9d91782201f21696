# @package measure
runtime: openvino

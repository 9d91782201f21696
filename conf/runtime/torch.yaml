# @package measure
runtime: torch

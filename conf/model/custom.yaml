family: custom

family: timm

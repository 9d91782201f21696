"""How often `trimlab predict` gives the label of timm's own pipeline: NAME FOLDER."""

import subprocess
import sys
from tempfile import TemporaryDirectory

import timm
import torch
from PIL import Image


def main(name: str, folder: str) -> None:
    trimlab = [sys.executable, "-m", "trimlab"]
    with TemporaryDirectory() as scratch:
        keys = ["model=timm", f"model.name={name}", "row=untouched", f"to={scratch}"]
        subprocess.run([*trimlab, "export", *keys], check=True)
        lines = subprocess.check_output([*trimlab, "predict", f"{scratch}/{name}.onnx", folder])
    model = timm.create_model(name, pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    labels = timm.data.ImageNetInfo().label_descriptions()
    agreed = []
    for line in lines.decode().splitlines():
        path, label, _ = line.split("\t")
        with torch.no_grad():
            theirs = model(transform(Image.open(path).convert("RGB"))[None]).argmax()
        agreed.append(labels[theirs] == label)
    print(f"{sum(agreed)} of {len(agreed)} labels agree")


if __name__ == "__main__":
    main(*sys.argv[1:])

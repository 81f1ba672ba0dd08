"""An objective for the `search` producer: a short training on scikit-learn's 8x8 digits.

arctext produce search nasbench201 examples/digits.py:accuracy --input 1x8x8 --depth 1 --trials 30 -o runs/digits
"""

import torch
from sklearn.datasets import load_digits

import arctext

EPOCHS, BATCH, TRAINING_IMAGES = 2, 32, 1200


def accuracy(network: arctext.Architecture) -> float:
    digits = load_digits()
    images, labels = torch.tensor(digits.images[:, None] / 16, dtype=torch.float32), torch.tensor(digits.target)
    torch.manual_seed(0)
    model = arctext.build(network)
    optimiser = torch.optim.AdamW(model.parameters(), 3e-3)
    for _ in range(EPOCHS):
        for batch in torch.randperm(TRAINING_IMAGES).split(BATCH):
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimiser.step()
    with torch.no_grad():
        predicted = model.eval()(images[TRAINING_IMAGES:]).argmax(1)
    return float((predicted == labels[TRAINING_IMAGES:]).float().mean())

"""Use the pretrained text recognizer as a plain module: transcribe a batch of lines, and take a CTC training step."""

import torch
from PIL import Image, ImageDraw

import bp_torch as bp


def render_line(text: str, font_size: int, foreground: str, background: str) -> Image.Image:
    image = Image.new("RGB", (font_size * (len(text) + 1), 2 * font_size), background)
    ImageDraw.Draw(image).text((font_size, font_size / 2), text, foreground, font_size=font_size)
    return image


texts = ["0071", "-36.5", "12:45 2024/09"]
images = [
    render_line(texts[0], 20, "black", "white"),
    render_line(texts[1], 64, "white", "navy"),
    render_line(texts[2], 32, "brown", "ivory"),
]

model = bp.load_pretrained("text-recognizer")
batch = torch.stack([model.transform(image) for image in images])  # (N, 1, 32, model.transform.width)
logits = model(batch)  # (N, frames, len(model.alphabet))
predictions = model.decode(logits)
print(predictions)

optimizer = torch.optim.Adam(model.parameters(), lr=1e-5)
targets, target_lengths = model.encode(texts)
log_probabilities = logits.log_softmax(2).transpose(0, 1)  # (frames, N, len(model.alphabet))
frame_counts = torch.full((len(texts),), len(log_probabilities))
loss = torch.nn.CTCLoss(blank=model.blank_index)(log_probabilities, targets, frame_counts, target_lengths)
loss.backward()
optimizer.step()
print(f"CTC loss: {loss.item():.4f}")

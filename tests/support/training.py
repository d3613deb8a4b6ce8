"""Cells with real training loops on the CPU. Each runs for `SECONDS`."""

TORCH = """
import time, numpy as np, pandas as pd, torch
from torch.utils.data import DataLoader
torch.set_num_threads(1)
SECONDS = 3.5
def timer():
    end = time.time() + SECONDS
    while time.time() < end: yield
class Scans(torch.utils.data.Dataset):
    def __init__(self, pause): self.pause = pause
    def __len__(self): return 10**6
    def __getitem__(self, index):
        if self.pause: time.sleep(self.pause)
        return torch.ones(256, 512)
model = torch.nn.Sequential(*[torch.nn.Linear(512, 512) for _ in range(3)])
optimizer = torch.optim.SGD(model.parameters(), 1e-9)
def train(batches):
    for _, batch in zip(timer(), batches):
        optimizer.zero_grad(); model(batch).sum().backward(); optimizer.step()
def read(pause):
    while True:
        time.sleep(pause)
        yield torch.ones(8, 512)
"""
KERAS = """
import time, numpy as np, keras, tensorflow as tf
SECONDS = 3.5
X, Y = np.ones((256, 512), "f4"), np.ones((256, 1), "f4")
# Freeing an iterator can wait a minute for its autotune thread, in whichever cell collects it.
untuned, iterate = tf.data.Options(), tf.data.Dataset.__iter__
untuned.autotune.enabled = False
tf.data.Dataset.__iter__ = lambda self: iterate(self.with_options(untuned))
def timer():
    end = time.time() + SECONDS
    while time.time() < end: yield
class Stop(keras.callbacks.Callback):
    def on_train_begin(self, logs): self.end = time.time() + SECONDS
    def on_train_batch_end(self, batch, logs): self.model.stop_training = time.time() > self.end
class Batches(keras.utils.Sequence):
    def __init__(self, pause): super().__init__(); self.pause = pause
    def __len__(self): return 10**4
    def __getitem__(self, index):
        time.sleep(self.pause)
        return X, Y
def batches(pause):
    while True:
        time.sleep(pause)
        yield X, Y
model = keras.Sequential([keras.Input((512,)), *map(keras.layers.Dense, (512, 512, 1))])
model.compile(keras.optimizers.SGD(0.0), "mse")
def fit(data): model.fit(data, steps_per_epoch=10**4, verbose=0, callbacks=[Stop()])
def slow_set(pause):
    return tf.data.Dataset.range(10**6).map(
        lambda n: tf.numpy_function(lambda: time.sleep(pause) or X, [], "float32"))
model.fit(X, Y, batch_size=256, verbose=0)
"""
JAX = """
import time, jax, jax.numpy as jnp, numpy as np
SECONDS = 3.5
def timer():
    end = time.time() + SECONDS
    while time.time() < end: yield
def loss(w, x): return jnp.tanh(x @ w).sum()
@jax.jit
def step(w, x): return w - 1e-9 * jax.grad(loss)(w, x)
w, x = jnp.ones((512, 512)), jnp.ones((512, 512))
step(w, x).block_until_ready()
"""
PIPELINE = """
import transformers
tokenizer = transformers.BertTokenizer(
    {word: n for n, word in enumerate("[PAD] [UNK] [CLS] [SEP] [MASK] a b".split())})
bert = transformers.BertForSequenceClassification(transformers.BertConfig(
    vocab_size=7, hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8))
pipe = transformers.pipeline("text-classification", model=bert, tokenizer=tokenizer)
"""

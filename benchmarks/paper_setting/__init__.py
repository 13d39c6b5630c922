"""The data centre of Tesauro, Jong, Das and Bennani (2006), and the experiments that `paper.py` runs in it."""

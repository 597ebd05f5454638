"""Writing several Parquet files that share long columns of floats, each of which is encoded once.

Arrow spends nearly all its writing time on looking floats up in a dictionary, and would do so again for every file.
"""

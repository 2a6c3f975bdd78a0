"""A job that makes FSx for Lustre fetch its channels' files from S3.

Reading a file's first byte fetches all of it, and returns when that is done.
"""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor

THREADS = 64
BATCH = 10000


def touch(path: str) -> None:
    with open(path, "rb", buffering=0) as file:
        file.read(1)


def main() -> None:
    with ThreadPoolExecutor(THREADS) as pool:
        channels = json.loads(os.environ["SM_TRAINING_ENV"])["channel_input_dirs"]
        for name, top in sorted(channels.items()):
            paths = [os.path.join(at, file) for at, _, files in os.walk(top) for file in files]
            if not paths:
                sys.exit(f"The file system shows no files for channel {name}.")
            for start in range(0, len(paths), BATCH):
                list(pool.map(touch, paths[start : start + BATCH]))
                done = min(start + BATCH, len(paths))
                print(f"{name}: {done} of {len(paths)} files loaded", flush=True)


if __name__ == "__main__":
    main()

"""The primitive class, dispatch, argument validation, key encoding and sharding."""

import time

# Sources that change after this time are not the ones that this process has imported.
IMPORT_TIME = time.time()

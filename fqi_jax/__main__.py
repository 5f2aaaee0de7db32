import sys

from fqi_jax.cli import main

sys.exit(main())

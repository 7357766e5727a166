import sys

from trtlab.cli import main

sys.exit(main())

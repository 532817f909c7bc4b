import sys

from reconcilekit._cli.main import main

sys.exit(main())

"""`python -m selfsum` is the `selfsum` command."""

from .cli.main import main

raise SystemExit(main())

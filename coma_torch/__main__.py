"""`python -m coma_torch`, for torchrun."""

from coma_torch.cli.main import main

raise SystemExit(main())

from tokstress._cli import main

raise SystemExit(main())

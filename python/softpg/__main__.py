from softpg.cli import main

raise SystemExit(main())

"""Speed beside peers. Each module with a `main()` prints Markdown tables for docs/performance.md."""

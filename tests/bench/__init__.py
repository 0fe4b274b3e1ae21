"""./dev bench: rdmaecho beside its peers. docs/performance.md is the manual."""

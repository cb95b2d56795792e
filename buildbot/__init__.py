"""Set-up scripts and the benchmark. They run from the checkout, and are not in the wheel."""

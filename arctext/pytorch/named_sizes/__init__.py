"""Records a model at symbolic sizes, with a guard for each decision on one."""

include tests/unit/local.mk

lab-programs:
.PHONY: lab-programs

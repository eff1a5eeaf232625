"""`pytest-nativecrash run`: watches a Python program that is no test. It imports pytest only after a crash."""

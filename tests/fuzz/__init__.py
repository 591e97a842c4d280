"""Random loop programs, each run against its rewrite with the verifier switched off."""

/* A library that loads, but has no entry point. */
int some_other_function(void) { return 0; }

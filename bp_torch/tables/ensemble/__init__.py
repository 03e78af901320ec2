"""The default model for tables: several candidates, each trained once per fold and blended by out-of-fold error."""

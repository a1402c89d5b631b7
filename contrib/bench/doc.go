// Package bench times lund beside its peers in the lab. Run it with make bench; docs/figures.md has the method.
package bench

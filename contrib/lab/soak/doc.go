// Package soak runs lund on two hosts under a long, seeded series of faults. Run it with make soak; see docs/testing.md.
package soak

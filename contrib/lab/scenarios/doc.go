// Package scenarios tests the installed package on a real storage stack, using it only as a user can:
// through busctl, lunctl, systemctl and the files in /etc/lund. Run them with `make test-lab`.
package scenarios

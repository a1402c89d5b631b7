package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/pflag"
	"golang.org/x/term"

	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/dbus/client"
)

// chapFlags is one set of credentials. No flag takes a secret, since anyone can read argv.
type chapFlags struct {
	prefix                   string
	user, userIn             *string
	secretFile, secretInFile string
}

func newCHAPFlags(flags *pflag.FlagSet, prefix string) *chapFlags {
	c := &chapFlags{prefix: prefix}
	help := [...]string{"user name for CHAP", `its secret; "-" is standard input`, "the target's name for mutual CHAP", "its secret"}
	if prefix != "" {
		help = [...]string{"CHAP for discovery, likewise", "its secret", "mutual CHAP for discovery", "its secret"}
	}
	asIs := func(text string) (string, error) { return text, nil }
	flags.Var(optional(&c.user, "USER", asIs), prefix+"chap-user", help[0])
	flags.Var(nonEmpty(&c.secretFile, "FILE"), prefix+"chap-secret-file", help[1])
	flags.Var(optional(&c.userIn, "USER", asIs), prefix+"chap-user-in", help[2])
	flags.Var(nonEmpty(&c.secretInFile, "FILE"), prefix+"chap-secret-in-file", help[3])
	return c
}

func (c *chapFlags) given() bool { return *c != chapFlags{prefix: c.prefix} }

// readCHAP returns nil if none of the flags was given.
func (a *app) readCHAP(c *chapFlags) (chap *client.CHAP, err error) {
	if !c.given() {
		return nil, nil
	}
	chap = &client.CHAP{}
	if c.user != nil {
		chap.User = *c.user
	}
	if c.userIn != nil {
		chap.UserIn = *c.userIn
	}
	if chap.Secret, err = a.readSecret("--"+c.prefix+"chap-secret-file", c.secretFile); err != nil {
		return nil, err
	}
	chap.SecretIn, err = a.readSecret("--"+c.prefix+"chap-secret-in-file", c.secretInFile)
	return chap, err
}

func (a *app) readSecret(flag, path string) (client.Secret, error) {
	var secret volume.Secret
	var err error
	switch {
	case path == "":
	case path != "-":
		secret, err = readSecretFile(path)
	case a.stdinUsed:
		return "", errors.New("only one secret can come from standard input")
	default:
		a.stdinUsed = true
		secret, err = a.readSecretStdin(flag)
	}
	if err != nil {
		// The path is left out: it may be the secret itself, given by mistake.
		if withPath := new(os.PathError); errors.As(err, &withPath) {
			err = withPath.Err
		}
		return "", failure(client.InvalidArgs, "cannot read the secret for %s: %v", flag, err)
	}
	return client.Secret(secret), nil
}

// readSecretFile takes pipes too, unlike the daemon, so that <(command) works.
func readSecretFile(path string) (volume.Secret, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	return volume.ReadSecret(file)
}

func (a *app) readSecretStdin(flag string) (volume.Secret, error) {
	file, ok := a.stdin.(*os.File)
	if !ok || !term.IsTerminal(int(file.Fd())) {
		return volume.ReadSecret(a.stdin)
	}
	fmt.Fprintf(a.stderr, "Secret for %s: ", flag)
	defer fmt.Fprintln(a.stderr)
	typed, err := term.ReadPassword(int(file.Fd()))
	if err != nil {
		return "", err
	}
	return volume.ReadSecret(bytes.NewReader(typed))
}

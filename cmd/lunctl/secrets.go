package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/term"

	"github.com/lund-storage/lund/daemon/secrets"
	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/daemon/volume/option"
	"github.com/lund-storage/lund/dbus/client"
)

// readSecrets reads all that the flags name. lund is told the path of a passphrase file if it can read that too, as it must at boot.
func (a *app) readSecrets(r *option.Request) error {
	err := r.ReadSecrets(a.readSecret)
	refusal, isRefused := errors.AsType[*volume.Error](err)
	if isRefused {
		return failure(client.Kind(refusal.Kind), "%v", refusal)
	}
	if err != nil || r.Passphrase.File == "" {
		return err
	}
	path, err := filepath.Abs(r.Passphrase.File)
	if err != nil {
		return failure(client.Failed, "%v", err)
	}
	info, err := os.Stat(path)
	// Such a path as /dev/stdin leads elsewhere in another process.
	isOnlyOurs := r.Passphrase.File == "-" || volume.Within(path, "/dev") || volume.Within(path, "/proc")
	r.Passphrase.File = ""
	if err == nil && info.Mode().IsRegular() && !isOnlyOurs && a.machine().Privileged {
		r.Passphrase.File = path
	}
	return nil
}

// readSecret reads the file that a flag names, or standard input for "-".
func (a *app) readSecret(o *option.Option, path string) (volume.Secret, error) {
	flag := "--" + o.FlagName()
	var secret volume.Secret
	var err error
	switch {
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
		withPath, ok := errors.AsType[*os.PathError](err)
		if ok {
			err = withPath.Err
		}
		return "", failure(client.InvalidArgs, "cannot read the secret for %s: %v", flag, err)
	}
	return secret, nil
}

// readSecretFile takes pipes too, unlike the daemon, so that <(command) works.
func readSecretFile(path string) (volume.Secret, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	return secrets.Read(file)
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

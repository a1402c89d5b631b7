// Package secrets reads the files that hold CHAP secrets and passphrases.
package secrets

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/lund-storage/lund/daemon/program"
	"github.com/lund-storage/lund/daemon/volume"
)

// credentialStore is the name that systemd gives to its directories of encrypted credentials, in /etc, /run and /usr/lib.
const credentialStore = "credstore.encrypted"

// decryptTimeout leaves time for a slow TPM.
const decryptTimeout = 30 * time.Second

// ReadFile reads a secret for the daemon, which has no working directory to speak of and must not wait on a pipe or a device.
func ReadFile(path string) (volume.Secret, error) {
	secret, err := readRegular(path)
	if err != nil {
		withPath, hasPath := errors.AsType[*os.PathError](err)
		if hasPath {
			err = withPath.Err
		}
		return "", volume.Errorf(volume.InvalidArgs, "cannot read a secret from %s: %w", volume.Quote(path), err)
	}
	return secret, nil
}

func readRegular(path string) (volume.Secret, error) {
	if !filepath.IsAbs(path) {
		return "", errors.New("the path must be absolute")
	}
	info, err := os.Stat(path)
	if err != nil {
		return "", err
	}
	if !info.Mode().IsRegular() {
		return "", errors.New("it is not a regular file")
	}
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return "", err
	}
	defer file.Close()
	return Read(file)
}

// Read reads a secret from an open file. If that lies in one of systemd's stores of encrypted credentials, it is decrypted.
func Read(file *os.File) (volume.Secret, error) {
	path, err := filepath.Abs(file.Name())
	if err != nil {
		return "", err
	}
	if filepath.Base(filepath.Dir(path)) != credentialStore {
		return volume.ReadSecret(file)
	}
	ctx, cancel := context.WithTimeout(context.Background(), decryptTimeout)
	defer cancel()
	decrypt := program.Command{Name: "systemd-creds", Package: "systemd", Args: []string{"decrypt", path, "-"}, MayBeKilled: true}
	text, err := decrypt.Run(ctx)
	if err != nil {
		return "", err
	}
	return volume.ReadSecret(strings.NewReader(text))
}

//go:build soak

package soak

import (
	"fmt"
	"time"

	"github.com/lund-storage/lund/contrib/lab"
)

const passphraseFile = "/root/passphrase"

// vault is an encrypted volume with a filesystem, which keeps a numbered line for each visit.
type vault struct {
	volume
	host  *lab.Host
	lines int // that have been synced
}

func newVault(h *lab.Host, v volume) *vault {
	h.WriteFile(passphraseFile, "words that only the soak knows", 0o600)
	h.Must("sync")
	vault := &vault{volume: v, host: h}
	h.Must(vault.open("--format")...)
	return vault
}

func (v *vault) directory() string { return "/srv/" + v.name }

func (v *vault) open(flags ...string) []string {
	return v.attach(v.target.Portals, append(flags, "--persistent", "--passphrase-file", passphraseFile, "--directory", v.directory())...)
}

// visit checks that every line is there, and adds one.
func (v *vault) visit() []string {
	const script = `mountpoint -q "$1"; touch "$1/log"; seq "$2" | cmp - "$1/log"; echo $(($2 + 1)) >>"$1/log"; sync "$1/log" "$1"`
	v.lines++
	return []string{"sh", "-ec", script, "sh", v.directory(), fmt.Sprint(v.lines - 1)}
}

// tend visits the vault, and in between unmounts it or detaches it.
func (v *vault) tend(a *actor) {
	iscsid := iscsidOf(v.host)
	for !a.enough() {
		if result := a.try(v.host, lab.Command{Args: v.visit(), Timeout: patience}); result.Code != 0 {
			a.t.Fatalf("%s: %v", v.host.Name(), result)
		}
		a.wait(a.between(time.Second, 10*time.Second))
		if a.rand.IntN(2) == 0 {
			a.must(v.host, "lunctl", "unmount", v.directory())
			a.counts["mounts of an encrypted volume"]++
		} else {
			a.must(v.host, "lunctl", "detach", v.name, "--unmount")
			a.checkGone(v.host, v.volume, iscsid)
			iscsid = iscsidOf(v.host)
			a.counts["attaches of an encrypted volume"]++
		}
		a.must(v.host, v.open()...)
	}
}

package kubevolume

import (
	"cmp"
	"slices"
	"strings"

	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/dbus/client"
)

// A Secret's keys begin as those of the in-tree iSCSI volume do.
const (
	SessionKeys   = "node.session.auth."
	DiscoveryKeys = "discovery.sendtargets.auth."
)

// PassphraseKey has the passphrase of an encrypted volume.
const PassphraseKey = "passphrase"

// passphrase refuses an empty one. Whoever wrote the key meant the disk to be encrypted.
func (p *parser) passphrase(secret map[string]string) client.Secret {
	text, given := secret[PassphraseKey]
	if !given {
		return ""
	}
	passphrase, err := volume.ParsePassphrase(text)
	if err != nil {
		p.fail("the Secret's passphrase is refused: %v", err)
	}
	return client.Secret(passphrase)
}

// chap returns one set of credentials, or nil. They are used if the Secret has them, unless
// the option says false; if it says true, they must be there.
func (p *parser) chap(name string, secret map[string]string, keys string) *client.CHAP {
	value, given := p.value(name)
	wanted, err := value.Bool()
	if given && err != nil {
		p.fail("option %s: %v", name, err)
	}
	if given && !wanted {
		return nil
	}
	chap := client.CHAP{
		User:     secret[keys+"username"],
		Secret:   client.Secret(secret[keys+"password"]),
		UserIn:   secret[keys+"username_in"],
		SecretIn: client.Secret(secret[keys+"password_in"]),
	}
	if chap != (client.CHAP{}) {
		return &chap
	}
	if wanted {
		p.fail("%s is true, but the volume has no Secret with %susername and %[2]spassword", name, keys)
	}
	return nil
}

// isCredential recognizes credentials among the plain options, which all who may list pods can read.
func isCredential(option string) bool {
	return slices.ContainsFunc([]string{SessionKeys, DiscoveryKeys, "chap_", "discovery_chap_", PassphraseKey},
		func(prefix string) bool { return strings.HasPrefix(option, prefix) })
}

// Redact is the last defence: a message goes into kubelet's log and the pod's events, and none
// should hold a secret to begin with. User names stay, since they are often words of the message.
func Redact(message string, secrets ...map[string]string) string {
	var values []string
	for _, secret := range secrets {
		for key, value := range secret {
			value = strings.TrimSpace(value)
			if value != "" && !strings.Contains(key, ".auth.username") {
				values = append(values, value)
			}
		}
	}
	// The longest goes first, as one secret may hold another.
	slices.SortFunc(values, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	var pairs []string
	for _, value := range values {
		pairs = append(pairs, value, "(secret)")
	}
	return strings.NewReplacer(pairs...).Replace(message)
}

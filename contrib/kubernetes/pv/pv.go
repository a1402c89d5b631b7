// Package pv reads a PersistentVolume of the driver, so that all programs agree on what it means.
package pv

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/lund-storage/lund/contrib/kubevolume"
	"github.com/lund-storage/lund/dbus/client"
)

// Driver is the CSI driver's name.
const Driver = "iscsi.lund.org"

// Sharing is what a volume's access mode allows.
type Sharing int

// The kinds of sharing.
const (
	OneWriter Sharing = iota // one node at a time
	Readers
	ManyWriters
)

// Source is what Kubernetes holds of a volume.
type Source struct {
	Attributes   map[string]string
	Secret       map[string]string
	MountOptions []string
	Sharing      Sharing
}

// Volume is what a Source asks for. It is Exclusive only if lund will reserve it.
type Volume struct {
	kubevolume.Volume
	ReadOnly bool
	FS       string // from the attribute fsType, which the PV's own field overrides
}

// Parse takes the attributes of the in-tree plugin, of csi-driver-iscsi and of lund. With an error it returns what it could read.
func (s Source) Parse() (Volume, error) {
	options, secret := map[string]string{}, s.Secrets()
	var v Volume
	var bad error
	for _, key := range slices.Sorted(maps.Keys(s.Attributes)) {
		value := s.Attributes[key]
		switch {
		case strings.HasPrefix(key, "csi.storage.k8s.io/"), strings.HasPrefix(key, "storage.kubernetes.io/"): // added by Kubernetes
		case key == "discovery": // csi-driver-iscsi's way to make node records, which lund does without
		case key == "sessionCHAPAuth" || key == "discoveryCHAPAuth":
			// In csi-driver-iscsi "true" does not insist on credentials, and all else turns them off.
			prefix := chapKeys[key]
			if value != "true" {
				maps.DeleteFunc(secret, func(key, _ string) bool { return strings.HasPrefix(key, prefix) })
			}
		case key == "secret":
			_, err := inlineSecret(value)
			bad = cmp.Or(bad, err)
		case key == "fsType":
			v.FS = value
		case key == "readOnly":
			var err error
			v.ReadOnly, err = strconv.ParseBool(value)
			if err != nil {
				bad = invalid("option readOnly: expected true or false")
			}
		default:
			options[key] = value
		}
	}
	var err error
	v.Volume, err = kubevolume.Parse(options, secret, "readOnly", "fsType", "sessionCHAPAuth", "discoveryCHAPAuth", "secret", "discovery")
	v.MountOptions = append(v.MountOptions, s.MountOptions...)
	v.ReadOnly = v.ReadOnly || s.Sharing == Readers || slices.Contains(v.MountOptions, "ro")
	_, given := options["exclusive"]
	askedExclusive := given && v.Exclusive
	if err == nil && askedExclusive && s.Sharing == ManyWriters {
		err = invalid("option exclusive is true, but the access mode is ReadWriteMany")
	}
	v.Format = s.mayFormat(v.Format)
	v.Exclusive = v.Exclusive && !v.ReadOnly && s.Sharing == OneWriter
	return v, cmp.Or(bad, err, v.CheckFence(v.ReadOnly))
}

// mayFormat has no default for many writers. Two nodes that both found the disk blank would write their LUKS headers over each other.
func (s Source) mayFormat(format bool) bool {
	_, isGiven := s.Attributes["format"]
	return format && (isGiven || s.Sharing != ManyWriters)
}

var chapKeys = map[string]string{"sessionCHAPAuth": kubevolume.SessionKeys, "discoveryCHAPAuth": kubevolume.DiscoveryKeys}

// Secrets merges csi-driver-iscsi's attribute "secret" with the Secret, which wins, under the in-tree plugin's keys.
func (s Source) Secrets() map[string]string {
	merged := map[string]string{}
	inline, _ := inlineSecret(s.Attributes["secret"]) // Parse reports that
	for _, secret := range []map[string]string{inline, s.Secret} {
		for key, value := range secret {
			if rest, ok := strings.CutPrefix(key, "node.sendtargets.auth."); ok {
				key = kubevolume.DiscoveryKeys + rest
			}
			if value != "" || key == kubevolume.PassphraseKey {
				merged[key] = value
			}
		}
	}
	return merged
}

func inlineSecret(text string) (secret map[string]string, _ error) {
	if strings.TrimSpace(text) != "" && json.Unmarshal([]byte(text), &secret) != nil { // its error would quote the text
		return nil, invalid("option secret is not a JSON object of strings")
	}
	if secret[kubevolume.PassphraseKey] != "" {
		return secret, invalid("option secret: a passphrase belongs in the volume's Secret")
	}
	return secret, nil
}

func invalid(format string, args ...any) error {
	return &client.Error{Kind: client.InvalidArgs, Message: fmt.Sprintf(format, args...)}
}

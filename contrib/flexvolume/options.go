package flexvolume

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"strings"

	"github.com/lund-storage/lund/contrib/kubevolume"
	"github.com/lund-storage/lund/dbus/client"
)

const (
	// kubeletPrefix marks what kubelet adds to a volume's own options.
	kubeletPrefix = "kubernetes.io/"
	// secretPrefix goes before each key of the volume's Secret. The values are base64.
	secretPrefix = kubeletPrefix + "secret/"
)

// nameOf does not depend on the pod spec: two pods may call different LUNs "data", or share one.
// A target has at most 223 bytes, so the name stays within 253.
func nameOf(d client.Disk) string { return fmt.Sprintf("%s-lun-%d", strings.ToLower(d.Target), d.LUN) }

type mountRequest struct {
	client.Disk
	options client.AttachOptions
}

func parseOptions(text string) (given map[string]string, _ error) {
	if json.Unmarshal([]byte(text), &given) != nil { // its error would quote the text
		return nil, invalid("the options are not a JSON object of strings")
	}
	return given, nil
}

func parseMount(text string) (mountRequest, error) {
	given, err := parseOptions(text)
	if err != nil {
		return mountRequest{}, err
	}
	_, secret, err := secretIn(given)
	if err != nil {
		return mountRequest{}, err
	}
	readOnly, fs := given[kubeletPrefix+"readwrite"] == "ro", given[kubeletPrefix+"fsType"]
	maps.DeleteFunc(given, func(key, _ string) bool { return strings.HasPrefix(key, kubeletPrefix) })
	v, err := kubevolume.Parse(given, secret)
	options := v.AttachOptions(readOnly)
	options.Mount = v.MountSettings(fs, readOnly)
	options.AutoDetach = true
	// The labels do not name this pod, since others may share the LUN.
	options.Labels = map[string]string{"driver": Name, portalsLabel: strings.Join(v.Portals, " ")}
	return mountRequest{v.Disk, options}, cmp.Or(err, v.CheckFence(readOnly))
}

// secretIn returns the volume's Secret in both its forms, also with an error.
func secretIn(given map[string]string) (encoded, decoded map[string]string, err error) {
	encoded = map[string]string{}
	decoded = map[string]string{}
	for key, value := range given {
		if key, ok := strings.CutPrefix(key, secretPrefix); ok {
			plain, bad := base64.StdEncoding.DecodeString(value)
			encoded[key] = value
			decoded[key] = string(plain)
			if bad != nil {
				err = invalid("the Secret's %s is not base64", key)
			}
		}
	}
	return encoded, decoded, err
}

func redact(message string, args []string) string {
	var secrets []map[string]string
	for _, arg := range args {
		if given, err := parseOptions(arg); err == nil {
			encoded, decoded, _ := secretIn(given)
			secrets = append(secrets, encoded, decoded)
		}
	}
	return kubevolume.Redact(message, secrets...)
}

package iscsi

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/sysfs"
	"github.com/lund-storage/lund/daemon/volume"
)

const (
	configFile = "iscsid.conf"
	nameFile   = "initiatorname.iscsi"

	keyTransport = "iface.transport_name"
	keyNetDevice = "iface.net_ifacename"
	keyInitiator = "iface.initiatorname"

	// The reader of 2.1.8 overruns its stack on a longer key or value.
	maxKey   = 127
	maxValue = 255

	defaultTimeout = 15 * time.Second // as open-iscsi ships it
)

// settings are the "key = value" lines of one of open-iscsi's files.
type settings map[string]string

// ReadSettings returns those settings of one of open-iscsi's files whose keys begin with prefix.
func ReadSettings(path, prefix string) (map[string]string, error) {
	found := settings{}
	data, err := os.ReadFile(path)
	for line := range strings.Lines(string(data)) {
		key, value, _ := strings.Cut(line, "=")
		key, value = strings.TrimSpace(key), strings.TrimSpace(value)
		if strings.HasPrefix(key, prefix) && value != "" && value != "<empty>" {
			found[key] = value
		}
	}
	return found, err
}

func (s settings) text() (string, error) {
	var b strings.Builder
	for _, key := range slices.Sorted(maps.Keys(s)) {
		if len(key) > maxKey || len(s[key]) > maxValue || strings.ContainsAny(s[key], "\x00\r\n") {
			return "", volume.Errorf(volume.InvalidArgs, "open-iscsi cannot carry the value of %s", volume.Quote(key))
		}
		fmt.Fprintf(&b, "%s = %s\n", key, s[key])
	}
	return b.String(), nil
}

// setCHAP replaces the inherited credentials as a whole, unless there is nothing to replace
// them with.
func (s settings) setCHAP(prefix string, chap volume.CHAP) {
	// open-iscsi works the lengths out; a stated one would win over that.
	delete(s, prefix+"password_length")
	delete(s, prefix+"password_in_length")
	if chap.User == "" {
		return
	}
	maps.Copy(s, settings{
		prefix + "authmethod":  "CHAP",
		prefix + "username":    chap.User,
		prefix + "password":    string(chap.Secret),
		prefix + "username_in": chap.UserIn,
		prefix + "password_in": string(chap.SecretIn),
	})
	maps.DeleteFunc(s, func(_, value string) bool { return value == "" })
}

func (i *Initiator) hostName() string {
	found, _ := ReadSettings(filepath.Join(i.roots[0], nameFile), "InitiatorName")
	return found["InitiatorName"]
}

func (i *Initiator) inherited(prefix string) (settings, error) {
	found, err := ReadSettings(filepath.Join(i.roots[0], configFile), prefix)
	if err != nil && !os.IsNotExist(err) {
		return nil, volume.Errorf(volume.HostNotReady, "cannot read open-iscsi's settings: %w", err)
	}
	return found, nil
}

// SessionsPerPortal implements driver.Initiator.
func (i *Initiator) SessionsPerPortal() int {
	const key = "node.session.nr_sessions"
	found, _ := i.inherited(key) // every login reports a file that cannot be read
	var n int
	_, _ = fmt.Sscanf(found[key], "%d", &n) // as open-iscsi does, it takes the leading digits, or else 0
	return max(n, 1)
}

// CheckInterface implements driver.Initiator.
func (i *Initiator) CheckInterface(name string) error {
	_, err := i.iface(name)
	return err
}

// iface returns the iface.* settings that an interface's name stands for.
func (i *Initiator) iface(name string) (settings, error) {
	switch name {
	case "", "default":
		return settings{keyTransport: "tcp"}, nil
	case "iser": // built into open-iscsi, like default
		return settings{keyTransport: "iser"}, nil
	}
	if sysfs.PlainWord(name) {
		for _, root := range slices.Backward(i.roots) {
			found, err := ReadSettings(filepath.Join(root, "ifaces", name), "iface.")
			if err != nil {
				continue
			}
			maps.DeleteFunc(found, func(_, value string) bool { return value == "default" })
			if found[keyTransport] == "" {
				found[keyTransport] = "tcp"
			}
			return found, nil
		}
		if sysfs.Inode(i.sys, "class/net", name, "ifindex") != 0 {
			return settings{keyTransport: "tcp", keyNetDevice: name}, nil
		}
	}
	return nil, volume.Errorf(volume.InvalidArgs,
		"interface %s is neither an open-iscsi iface nor a network device; see iscsiadm -m iface and ip link",
		volume.Quote(name))
}

// binding returns the iface.* settings of a login.
func (i *Initiator) binding(login host.Login) (settings, error) {
	const maxIfaceName = 64
	if !sysfs.PlainWord(login.Iface) || len(login.Iface) > maxIfaceName {
		return nil, volume.Errorf(volume.InvalidArgs, "%s cannot name an iface", volume.Quote(login.Iface))
	}
	if !login.Address.IsValid() {
		return nil, volume.Errorf(volume.InvalidArgs, "a login needs an IP address")
	}
	iface, err := i.iface(login.Interface)
	if err != nil {
		return nil, err
	}
	iface["iface.iscsi_ifacename"] = login.Iface
	if login.Initiator != "" {
		iface[keyInitiator] = login.Initiator
	} else if name := i.hostName(); name != "" && iface[keyInitiator] == "" {
		// iscsid would use the name that it read when it started, which may have changed since.
		iface[keyInitiator] = name
	}
	return iface, nil
}

func timeout(login host.Login) time.Duration {
	if login.Timeout <= 0 {
		return defaultTimeout
	}
	return login.Timeout
}

// nodeRecord returns everything that iscsid will know about a session.
func (i *Initiator) nodeRecord(login host.Login) (settings, error) {
	if err := volume.CheckISCSIName("target name", login.Target); err != nil {
		return nil, err
	}
	iface, err := i.binding(login)
	if err != nil {
		return nil, err
	}
	record, err := i.inherited("node.")
	if err != nil {
		return nil, err
	}
	hold := "-1"
	if login.RecoveryTimeout != volume.Forever {
		hold = seconds(time.Duration(login.RecoveryTimeout))
	}
	record.setCHAP("node.session.auth.", login.CHAP)
	maps.Copy(record, iface)
	maps.Copy(record, settings{
		"node.name":            login.Target,
		"node.tpgt":            "1", // a guess, which the target corrects at login
		"node.conn[0].address": login.Address.Addr().Unmap().String(),
		"node.conn[0].port":    strconv.Itoa(int(login.Address.Port())),
		"node.startup":         "manual",
		"node.conn[0].startup": "manual",
		"node.leading_login":   "No",

		"node.session.scan":        "manual",
		"node.session.nr_sessions": "1", // each further session has a login and an iface name of its own
		// One attempt at the first login, which lund repeats; no end to iscsid's reconnections.
		"node.session.initial_login_retry_max":   "0",
		"node.session.reopen_max":                "0",
		"node.conn[0].timeo.login_timeout":       seconds(timeout(login)),
		"node.session.timeo.replacement_timeout": hold,
	})
	return record, nil
}

// database returns the files of a private database: the given ones, and the initiator's
// name. Its iscsid.conf never has iscsid.startup, by which iscsiadm would start an iscsid
// that is confined with the private database.
func (i *Initiator) database(given map[string]settings) (map[string]string, error) {
	name, _ := os.ReadFile(filepath.Join(i.roots[0], nameFile)) // iscsid complains if it has none
	files := map[string]string{configFile: "", nameFile: string(name)}
	for path, content := range given {
		text, err := content.text()
		if err != nil {
			return nil, err
		}
		files[path] = text
	}
	return files, nil
}

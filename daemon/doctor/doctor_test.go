package doctor

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/lund-storage/lund/daemon/multipath"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/sysfs/sysfstest"
	"github.com/lund-storage/lund/daemon/volume"
)

type files = sysfstest.Files

const wwid = "36001405abcdef0123456789abcdef012"

// patient is a sound host with one volume, until a test makes it ill.
type patient struct {
	sysfstest.Tree
	t                        *testing.T
	stranger, full           bool
	iscsiadm, multipathTools string
	missing, unreachable     []string
	volumes                  []Health
	sections                 map[string]string // of multipath -t, and of lvmconfig
	units                    map[string]string // lines that follow, and so override, the sound ones
}

func newPatient(t *testing.T) *patient {
	p := &patient{Tree: sysfstest.New(t), t: t, iscsiadm: "2.1.8", multipathTools: "0.9.4", sections: map[string]string{}, units: map[string]string{}}
	p.Put("", files{
		"sys/module/iscsi_tcp/x": "", "sys/module/dm_multipath/x": "", "proc/sys/kernel/osrelease": "6.1.0-40-amd64\n",
		"proc/1/ns/mnt": "-> mnt:[1]", "proc/7/ns/mnt": "-> mnt:[1]", "proc/7/exe": "-> /usr/sbin/lund",
		"sys/block/vda/diskseq":         "1\n",
		"etc/multipath.conf":            "",
		"etc/iscsi/initiatorname.iscsi": "## a comment\nInitiatorName=iqn.2026-01.org.example:host\n",
	})
	store, err := records.Open(p.Path(records.Dir), p.Path(records.PendingDir))
	if err == nil {
		portals, _ := volume.ParsePortals([]string{"192.0.2.1", "192.0.2.2"})
		err = errors.Join(store.Save(records.Record{Phase: records.Attached, LUN: records.LUN{WWID: wwid}, Spec: volume.Spec{Name: "db", Target: "iqn.db", Portals: portals}}), store.Close())
	}
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func (p *patient) write(name, content string) {
	_ = os.Remove(p.Path(name)) // it may be a link, or absent
	p.Put("", files{name: content})
}

func (p *patient) run(_ context.Context, program string, args ...string) (out string, _ error) {
	switch command := program + " " + args[0]; {
	case slices.Contains(p.missing, program):
		return "", exec.ErrNotFound
	case command == "modprobe --dry-run" && slices.Contains(p.missing, args[1]):
		return "not found", errors.New("exit status 1")
	case command == "modprobe --dry-run":
	case command == "iscsiadm --version":
		out = "iscsiadm version " + p.iscsiadm + "\n"
	case command == "multipath -h":
		out = "multipath-tools v" + p.multipathTools + " (12/19, 2022)\nUsage:\n"
	case command == "multipath -t":
		out = p.sections["errors"] + "\ndefaults {\n\tfast_io_fail_tmo 5\n\tflush_on_last_del \"no\"\n}\n" +
			"blacklist {\n\tdevnode \"!^(sd[a-z]|dasd[a-z]|nvme[0-9])\"\n\tdevice {\n\t\tvendor \"SGI\"\n\t\tproduct \"Universal Xport\"\n\t}\n" + p.sections["blacklist"] + "\n}\n" +
			"blacklist_exceptions {\n\tproperty \"(SCSI_IDENT_|ID_WWN)\"\n" + p.sections["exceptions"] + "\n}\n" +
			"devices {\n\tdevice {\n\t\tvendor \".*\"\n\t\tflush_on_last_del \"yes\"\n\t}\n}\noverrides {\n" + p.sections["overrides"] + "\n}\n"
	case program == "lvmconfig":
		out = "devices {\n" + p.sections["lvm"] + "\n}\n"
	case command == "lsblk --json":
		out = lsblk
	case command == "systemctl show":
		for _, unit := range args[2:] {
			out += "LoadState=loaded\nActiveState=active\nUnitFileState=enabled\nMainPID=7\nProtectProc=default\nPrivateTmp=no\nRequires=system.slice\n" +
				"After=" + strings.Join(underneath, " ") + "\nBefore=remote-fs-pre.target\n" + cmp.Or(p.units[unit], "BindsTo=") + "\n\n"
		}
	default:
		p.t.Errorf("%s may change the host", command)
	}
	return out, nil
}

func (p *patient) snapshot() (all []string) {
	_ = filepath.WalkDir(p.Root, func(path string, _ fs.DirEntry, err error) error {
		data, _ := os.ReadFile(path)
		all = append(all, path+string(data))
		return err
	})
	return all
}

// examine returns the problems that are found, and their words.
func (p *patient) examine() (codes []string, text string) {
	before := p.snapshot()
	findings := Examine(p.t.Context(), Machine{
		Root: p.Root, Privileged: !p.stranger, Run: p.run,
		Has:     func(program string) bool { return !slices.Contains(p.missing, program) },
		Volumes: func(context.Context) ([]Health, error) { return p.volumes, nil },
		HasRoom: func(string) bool { return !p.full },
		Reach: func(_ context.Context, portal volume.Portal, _ string) error {
			if slices.Contains(p.unreachable, portal.Host) {
				return errors.New("no answer")
			}
			return nil
		},
	})
	var checked []string
	for _, f := range findings {
		checked = append(checked, f.Check)
		if f.Verdict != OK {
			codes, text = append(codes, f.Code), text+f.Detail+"\n"
		}
		if f.Detail == "" || strings.Contains(f.Detail+f.Advice, "%") || (f.Advice == "") != (f.Verdict == OK) {
			p.t.Errorf("a finding must say what is so, and what to do: %+v", f)
		}
	}
	if len(volume.Unique(checked)) != len(checks) || !slices.Equal(p.snapshot(), before) {
		p.t.Errorf("it has left a check out, or changed a file: %v", checked)
	}
	return volume.Unique(codes), text
}

func unit(name, lines string) func(*patient)    { return func(p *patient) { p.units[name] = lines } }
func section(name, lines string) func(*patient) { return func(p *patient) { p.sections[name] = lines } }
func file(name, content string) func(*patient)  { return func(p *patient) { p.write(name, content) } }
func without(names ...string) func(*patient)    { return func(p *patient) { p.missing = names } }
func cut(hosts ...string) func(*patient)        { return func(p *patient) { p.unreachable = hosts } }
func openISCSI(v string) func(*patient)         { return func(p *patient) { p.iscsiadm = v } }
func multipathTools(v string) func(*patient)    { return func(p *patient) { p.multipathTools = v } }
func unload(p *patient)                         { p.Remove("sys/module/iscsi_tcp") }

func said(state volume.State, health volume.Health) func(*patient) {
	return func(p *patient) { p.volumes = []Health{{"db", state, health, "lund's reason"}} }
}

func session(iface, creator string) func(*patient) {
	return func(p *patient) {
		p.Put("sys/class/iscsi_session/session1", files{"ifacename": iface + "\n", "creator": creator + "\n"})
	}
}

func both(a, b func(*patient)) func(*patient) {
	return func(p *patient) {
		a(p)
		b(p)
	}
}

func TestEachProblemIsFoundAndNoOther(t *testing.T) {
	const name, everyDevice = "etc/iscsi/initiatorname.iscsi", "device {\nvendor \".*\"\nproduct \".*\"\n}"
	exclusiveLVM := file("etc/lund/volumes.d/vg.toml", "target = 'a'\nportals = '192.0.2.1'\nlun = 0\nexclusive = true\nactivate_lvm = true")
	provoked := map[string]bool{}
	for _, c := range []struct {
		ail          func(*patient)
		codes, words string
	}{
		{without(), "", ""},
		{both(unit("multipathd.service", "ActiveState=inactive"), func(p *patient) { p.Remove("etc/multipath.conf") }), "daemon-down no-multipath-conf", "does not start"},
		{section("overrides", `uid_attribute "ID_WWN"`), "uid-attribute", "ID_WWN"},
		{file("var/lib/lund/volumes/logs.json", "-> absent"), "unread-record", "logs.json"},
		{said(volume.Attached, volume.Healthy), "", ""},
		{said(volume.Dormant, volume.Down), "", ""},
		{said(volume.Attached, volume.Degraded), "volume-degraded", "lund's reason"},
		{said(volume.Attaching, volume.Down), "volume-degraded", "attaching"},
		{said(volume.Attached, volume.Down), "volume-failed", "down"},
		{said(volume.Attached, volume.HealthFenced), "volume-failed", "fenced"},
		{said(volume.Dormant, volume.HealthFailed), "volume-failed", "lund's reason"},
		{func(p *patient) { p.stranger = true }, "not-root", "root"},
		{without("systemctl"), "cannot-look", "systemctl"},
		{unload, "module-unloaded", "iscsi_tcp"},
		{both(unload, without("iscsi_tcp")), "module-missing", "iscsi_tcp"},
		{without("iscsiadm"), "program-missing", "open-iscsi"},
		{without("mkfs.xfs"), "no-xfsprogs", "XFS"},
		{func(p *patient) { p.Remove("sys/block/vda/diskseq") }, "old-kernel", "6.1.0 has no disk sequence numbers"},
		{file("proc/sys/kernel/osrelease", "5.14.0-427.el9.x86_64"), "", ""},
		{file("sys/block/going/dev", "8:0\n"), "", ""},
		{func(p *patient) { p.Remove("sys/block/vda") }, "", ""},
		{session("lund", "7"), "", ""},
		{session("default", "6"), "", ""},
		{session("lund", "6"), "automatic-scan", "2.1.8"},
		{both(session("lund", "6"), openISCSI("2.1.11")), "", ""},
		{both(session("lund", "6"), file("etc/iscsi/iscsid.conf", "node.session.scan = manual\n")), "", ""},
		{openISCSI("2.0-874"), "no-manual-scan", "2.0.874"},
		{openISCSI("6.2.1.10"), "login-hangs", "2.1.10"},
		{both(openISCSI("2.1.11"), multipathTools("0.14.3")), "", ""},
		{multipathTools("0.8.7"), "multipath-cve", "0.8.7"},
		{multipathTools("0.14.1"), "multipath-boot", "0.14.1"},
		{unit(lundUnit, "LoadState=masked"), "no-unit", "masked"},
		{unit(lundUnit, "ActiveState=failed\nMainPID=0"), "daemon-down", "lund.service is failed"},
		{unit("multipathd.service", "ActiveState=inactive"), "daemon-down", "multipathd"},
		{unit("iscsid.service", "ActiveState=inactive"), "", ""},
		{both(unit("iscsid.service", "ActiveState=inactive"), file("sys/class/iscsi_session/session1", "")), "daemon-down", "iscsid"},
		{unit(lundUnit, "UnitFileState=disabled"), "not-enabled", "boot"},
		{file("proc/7/exe", "-> /usr/sbin/lund (deleted)"), "old-process", "installed"},
		{unit(lundUnit, "After=iscsid.service\nBefore="), "unordered", "iscsi.service, before remote-fs-pre.target"},
		{unit(lundUnit, "After=iscsid.service multipathd.service network-online.target open-iscsi.service"), "", ""},
		{unit(lundUnit, "Requires=iscsid.service"), "bound", "Requires=iscsid.service"},
		{unit(lundUnit, "PrivateTmp=yes"), "namespace-setting", "PrivateTmp=yes"},
		{file("proc/7/ns/mnt", "-> mnt:[2]"), "own-namespace", "cannot mount"},
		{file(name, "GenerateName=yes\n"), "no-initiator-name", "no name"},
		{file(name, "InitiatorName=\"iqn.2026-01.a:b\"\n"), "bad-initiator-name", "iqn.2026"},
		{file("etc/iscsi/iscsid.conf", "node.conn[0].timeo.noop_out_interval = 0\n"), "no-pings", "noop_out_interval"},
		{section("errors", "12.3 | /etc/multipath.conf line 2, invalid keyword in the defaults section: x"), "multipath-syntax", "line 2"},
		{section("blacklist", `devnode "^sd[a-z]"`), "blacklisted", "every iSCSI disk"},
		{section("blacklist", `devnode "*"`), "blacklisted", "every iSCSI disk"},
		{section("blacklist", `protocol "scsi:.*"`), "blacklisted", "protocol"},
		{section("blacklist", "device {\nproduct \".*\"\n}"), "blacklisted", "product"},
		{section("blacklist", `property "ID_.*"`), "may-be-blacklisted", "property"},
		{section("blacklist", everyDevice), "blacklisted", "vendor"},
		{both(section("blacklist", everyDevice), section("exceptions", "device {\nvendor \"LIO\"\n}")), "", ""},
		{section("blacklist", `wwid "^36001405"`), "blacklisted", `volume "db"`},
		{section("blacklist", `devnode "^sda"`), "may-be-blacklisted", "sdaa"},
		{section("blacklist", `devnode "^sda$"`), "", ""},
		{both(section("blacklist", `wwid ".*"`), section("exceptions", `wwid "`+wwid+`"`)), "may-be-blacklisted", "each new LUN"},
		{section("overrides", `config_dir "/etc/other"`), "config-dir", "/etc/other"},
		{section("overrides", "reservation_key 0x1"), "reservation-key", "exclusive"},
		{section("overrides", `flush_on_last_del "always"`), "", ""},
		{section("overrides", `fast_io_fail_tmo "off"`), "slow-failover", "off"},
		{section("overrides", `queue_without_daemon "no"`), "", ""},
		{section("overrides", "queue_without_daemon no\n}\nmultipaths {\nmultipath {\nwwid 36\nflush_on_last_del no\n}"), "queue-without-daemon", "outage"},
		{exclusiveLVM, "lvm-duplicates", "vg twice"},
		{both(exclusiveLVM, section("lvm", `global_filter="r|^/dev/lund-hidden/|"`)), "", ""},
		{both(exclusiveLVM, section("lvm", "use_devicesfile=1")), "lvm-duplicates", "vg twice"},
		{both(both(exclusiveLVM, section("lvm", "use_devicesfile=1")), file("etc/lvm/devices/system.devices", "")), "", ""},
		{file("etc/lund/lund.toml", "\nretry = 1"), "bad-config", "lund.toml:2"},
		{file("etc/lund/volumes.d/a.toml", "lun = 1"), "bad-config", "a.toml"},
		{file("etc/lund/volumes.d/db.toml", "target = 'iqn.db'\nportals = '192.0.2.1'\nlun = 0"), "", ""},
		{file("etc/lund/volumes.d/db.toml", "target = 'iqn.db'\nportals = '192.0.2.1'\nlun = 1"), "bad-config", "detach it first"},
		{file("etc/lund/volumes.d/twin.toml", "target = 'iqn.db'\nportals = '192.0.2.1'\nlun = 0"), "bad-config", `already volume "db"`},
		{both(file("var/lib/lund/volumes/a.json", "{"), file("var/lib/lund/volumes/b.json.partial", "")), "damaged-record", "volumes/a.json"},
		{file("var/lib/lund/volumes/a.json", `{"format": 99}`), "newer-record", "a.json"},
		{func(p *patient) { p.full = true }, "state-full", "/var/lib/lund"},
		{cut("192.0.2.2"), "portal-down", "192.0.2.2:3260, a portal of db: no answer"},
		{cut("192.0.2.1", "192.0.2.2"), "portal-down no-portal", "no portal of db"},
		{both(cut("192.0.2.2"), file("etc/lund/lund.toml", "[portal_replacements]\n'192.0.2.2' = '192.0.2.3'")), "", ""},
		{both(cut("192.0.2.9"), file("etc/lund/volumes.d/new.toml", "target = 'a'\nportals = '192.0.2.9'\nlun = 0")), "portal-down no-portal", "no portal of new"},
	} {
		p := newPatient(t)
		c.ail(p)
		codes, text := p.examine()
		if strings.Join(codes, " ") != c.codes || !strings.Contains(text, c.words) {
			t.Errorf("want %q with %q, got %q:\n%s", c.codes, c.words, codes, text)
		}
		for _, code := range codes {
			provoked[code] = true
		}
	}
	for code := range bootIlls {
		provoked[code] = true // by TestEachLineThatWouldFailAtBootIsFound
	}
	for _, p := range catalogue {
		if !provoked[p.code] {
			t.Errorf("nothing provokes %s", p.code)
		}
	}
}

func FuzzMultipathConfig(f *testing.F) {
	f.Add("blacklist {\n\tdevnode \"!^sd\"\n\tdevice {\n\t\tvendor \"(\"\n\t}\n}\n}")
	f.Fuzz(func(t *testing.T, text string) {
		e := &exam{known: func() knowledge { return knowledge{} }}
		e.blacklist(multipath.ParseConfig(text))
		if len(e.findings) > 0 && !strings.Contains(text, "blacklist") {
			t.Errorf("found %+v", e.findings)
		}
	})
}

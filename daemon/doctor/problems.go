package doctor

// problem is a kind of finding. Scripts match on its code, so that never changes.
type problem struct {
	code    string
	verdict Verdict
	detail  string // a format
	advice  string // may use the same arguments, by their numbers
}

// catalogue has every problem, so that a test can show that each can be found.
var catalogue []problem

func define(code string, verdict Verdict, detail, advice string) problem {
	catalogue = append(catalogue, problem{code, verdict, detail, advice})
	return catalogue[len(catalogue)-1]
}

var (
	notRoot    = define("not-root", Warning, "not checked: it needs root", "run lunctl doctor as root")
	cannotLook = define("cannot-look", Warning, "not checked: %v", "mend that, and run lunctl doctor again")

	moduleMissing = define("module-missing", Error, "the running kernel has no module %s",
		"install your kernel's full modules package, or reboot if the kernel has been upgraded")
	moduleUnloaded = define("module-unloaded", Note, "module %s is not loaded yet",
		"nothing, if it loads when lund or multipathd starts; or else load it with modprobe")

	programMissing = define("program-missing", Error, "%s is missing; it comes with %s", "install that package")
	noXFS          = define("no-xfsprogs", Note, "mkfs.xfs is missing, so XFS cannot be made or grown", "install xfsprogs if you want XFS")

	noLayerProgram = define("layer-program-missing", Error, "%s is missing, which volume %s needs; it comes with %s", "install that package")

	bootNoNetdev = define("boot-no-netdev", Warning, "%s lacks _netdev, so the boot would wait for its volume before the network is up",
		"add _netdev to the line's options")
	bootSwap = define("boot-swap", Warning, "%s is swap on volume %s, which systemd wants before the network is up",
		"add noauto to the line's options, and run swapon from a service that requires the volume")
	bootTimeLimit = define("boot-time-limit", Warning, "%s fails if the array is more than 90 s late at boot",
		"add x-systemd.device-timeout=0 to the line's options")
	bootKernelName = define("boot-kernel-name", Warning, "%s has a kernel name, which may be another disk's after a reboot",
		"name the volume's device in /dev/lund, or the logical volume")
	bootNotPersistent = define("boot-not-persistent", Warning, "%s needs volume %s, which does not come back at boot",
		"lunctl update %[2]s --persistent")
	bootNoVolume = define("boot-no-volume", Warning, "%s names no volume that lund knows, so it would wait for ever",
		"correct the name, or attach the volume with --persistent")
	bootNoDevice = define("boot-no-device", Warning, "%s names a device that does not exist now",
		"if it is on a volume, attach that with --persistent, and with --activate-lvm for a logical volume")
	bootNoLVM = define("boot-no-lvm", Warning, "%s needs a logical volume on volume %s, which nothing activates at boot",
		"lunctl update %[2]s --activate-lvm")
	bootNotAssembled = define("boot-not-assembled", Warning, "%s needs a RAID set, or LVM on a device of crypttab, on volume %s, and nothing starts those at boot",
		"have a unit run mdadm --assemble or vgchange -ay once the device below exists")

	lvmDuplicates = define("lvm-duplicates", Warning, "LVM finds the physical volumes of %[1]s twice, so lvcreate and lvextend refuse to work there",
		`add "r|^%[2]s|" at the start of global_filter, in the devices section of /etc/lvm/lvm.conf`)

	oldKernel = define("old-kernel", Error, "Linux %s has no disk sequence numbers (DISKSEQ), so lund cannot tell a new device's udev links from an old one's",
		"use Linux 5.15 or later, or a kernel with that feature backported")
	noManualScan = define("no-manual-scan", Warning, "open-iscsi %s scans every LUN at login, unless your distribution has mended that",
		"use open-iscsi 2.0.875 or later")
	loginHangs = define("login-hangs", Warning, "open-iscsi %s does not answer lund's logins, which costs each up to a second",
		"use open-iscsi 2.1.11 or later")
	multipathCVE = define("multipath-cve", Note, "multipath-tools %s may let any local user command multipathd (CVE-2022-41974)",
		"use 0.9.2 or later, or check that your distribution has the fix")
	multipathBoot = define("multipath-boot", Warning, "multipath-tools %s can fail at boot", "use 0.14.3 or later")

	noUnit          = define("no-unit", Error, "systemd has no usable lund.service: it is %s", "install lund's package, or systemctl unmask lund")
	daemonDown      = define("daemon-down", Error, "%s is %s, so %s", "systemctl start %[1]s; if that fails, see journalctl -u %[1]s")
	noMultipathConf = define("no-multipath-conf", Error, "/etc/multipath.conf is missing, and this distribution's multipathd does not start without it",
		"mpathconf --enable --with_multipathd y")
	notEnabled = define("not-enabled", Warning, "lund.service is %s, so no volume comes back at boot", "systemctl enable lund")
	oldProcess = define("old-process", Warning, "the running lund is not the one that is installed", "systemctl restart lund, which disturbs no I/O")

	unordered = define("unordered", Warning, "lund.service is not ordered %s, which can hang a shutdown or lose writes in it",
		"compare systemctl cat lund with the packaged unit; systemctl revert lund drops your changes")
	bound = define("bound", Warning, "lund.service has %s, so it stops with that unit and no longer defends its volumes",
		"use Wants= instead; see systemctl cat lund")

	ownNamespace = define("own-namespace", Error, "lund runs in a mount namespace of its own, so it cannot mount",
		"take ProtectSystem=, PrivateTmp= and the like out of systemctl cat lund, and restart it")
	namespaceSetting = define("namespace-setting", Error, "lund.service has %s, which gives lund a mount namespace of its own",
		"take it out (see systemctl cat lund), then systemctl daemon-reload and restart lund")

	noInitiatorName = define("no-initiator-name", Error, "/etc/iscsi/initiatorname.iscsi gives this host no name",
		"write InitiatorName= and the output of iscsi-iname into it, and restart iscsid")
	badInitiatorName = define("bad-initiator-name", Warning, "the initiator name %s is not a well-formed iqn., eui. or naa. name, and many arrays refuse it",
		"correct /etc/iscsi/initiatorname.iscsi, and the array's access list")
	noPings = define("no-pings", Warning, "iscsid.conf has %s = 0, so a silent portal goes unnoticed until I/O times out",
		"set it to 5 in /etc/iscsi/iscsid.conf; it applies to later logins")
	automaticScan = define("automatic-scan", Warning,
		"iscsid has restarted, and open-iscsi %s now scans every LUN on lund's sessions if the array announces a new one",
		"set node.session.scan = manual in /etc/iscsi/iscsid.conf, and restart iscsid, which disturbs no I/O")

	multipathSyntax = define("multipath-syntax", Warning, "%s", "correct the file, and run multipathd reconfigure")
	blacklisted     = define("blacklisted", Error, "the blacklist's %s keeps %s out of multipath",
		"narrow it, or add a blacklist_exceptions entry of the same kind, in /etc/multipath.conf")
	mayBeBlacklisted = define("may-be-blacklisted", Warning, "the blacklist's %s would keep %s out of multipath",
		"blacklist only your local disks, each by its wwid, in /etc/multipath.conf")
	otherConfigDir = define("config-dir", Warning, "config_dir is %s, so multipathd does not read the ride_out that lund sets",
		"take config_dir out of /etc/multipath.conf")
	reservationKey = define("reservation-key", Warning, "reservation_key is set for all maps, so multipathd may register paths of exclusive volumes",
		"set it only for the maps that need it, in the multipaths section")
	otherUIDAttribute = define("uid-attribute", Warning, "uid_attribute is %s for all devices, and lund refuses a disk that multipathd does not know by its WWID",
		"set it only in the devices entries of the arrays that need it, in /etc/multipath.conf")
	slowFailover = define("slow-failover", Warning, "fast_io_fail_tmo is off, so I/O waits on a dead path instead of taking another",
		"take it out of /etc/multipath.conf")
	noQueueWithoutDaemon = define("queue-without-daemon", Warning, "queue_without_daemon is no, so restarting multipathd in an outage fails the held I/O",
		"take it out of /etc/multipath.conf; lund then turns it on while it has volumes")

	badConfig     = define("bad-config", Error, "%v", "correct it, check it with lund --check-config, and systemctl reload lund")
	damagedRecord = define("damaged-record", Error, "the record %s is damaged",
		"attach the volume again to take it back under care, or forget it with lunctl detach --force")
	unreadRecord = define("unread-record", Error, "the record %s is not loaded: %v", "check the disk that holds it; lund keeps trying")
	newerRecord  = define("newer-record", Error, "the record %s is from a newer lund", "install that version again")
	stateFull    = define("state-full", Error, "the filesystem of %s is full or read-only, so lund cannot attach, mount or update", "free some space there, or remount it writable")

	portalDown = define("portal-down", Warning, "%s, a portal of %s: %v", "mend the way to it, or take it out with lunctl update")
	noPortal   = define("no-portal", Error, "no portal of %s answers", "see to the network and the array; I/O is held only for ride_out")

	volumeDegraded = define("volume-degraded", Warning, "volume %s is %s: %s", "see lunctl status %[1]s")
	volumeFailed   = define("volume-failed", Error, "volume %s is %s: %s", "see lunctl status %[1]s")
)

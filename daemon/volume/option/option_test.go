package option

import "testing"

func TestNoNameMeansTwoOptions(t *testing.T) {
	flags := map[string]Call{}
	for _, o := range table {
		if Named(o.Name) != o {
			t.Errorf("%s has two rows", o.Name)
		}
		flag := o.FlagName()
		if flag != "" && flags[flag]&o.Calls != 0 {
			t.Errorf("one command has --%s twice", flag)
		}
		flags[flag] |= o.Calls
	}
}

func TestMessagesNameFlags(t *testing.T) {
	for message, want := range map[string]string{
		"1 of 2 paths work, and min_paths is 2":            "1 of 2 paths work, and --min-paths is 2",
		"attach it with exclusive or read_only, or free":   "attach it with --exclusive or --read-only, or free",
		"it stays attached; force gives up its data":       "it stays attached; --force gives up its data",
		"detach with force to forget the record":           "detach with --force to forget the record",
		"mount it with assume_unmounted":                   "mount it with --assume-unmounted",
		"the disk has no filesystem; give format to make":  "the disk has no filesystem; give --format to make",
		"takeover needs exclusive":                         "--takeover needs --exclusive",
		"attach with takeover force":                       "attach with --takeover force",
		`it exists with interfaces=["read_only"]; detach`:  `it exists with --interface=["read_only"]; detach`,
		"with read_only=true and block=false; unmount it":  "with --read-only=true and --block=false; unmount it",
		"chap_user and chap_secret must be given together": "--chap-user and --chap-secret-file must be given together",
		`cannot mount "a": options: rw contradicts`:        `cannot mount "a": --options: rw contradicts`,
		"list its target in extra_paths if it is":          "list its target in --extra-path if it is",
	} {
		got := WithFlags(message, nil)
		if got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

func TestMessagesKeepOrdinaryWordsAndTheCallersText(t *testing.T) {
	for _, message := range []string{
		`cannot attach "min_paths": there is no volume "a \" with force"`,
		"/srv/min_paths and /srv/(read_only) and read_only/db are busy",
		"/srv/my read_only data is busy",
		"iqn.2026-01.org.example:read_only at min_paths.example:3260",
		"an exclusive volume cannot release the LUN, format a block device, or work with no options",
		"mount it with --assume-unmounted, or detach --force",
		"it is mounted without once; see ride_out_in_force and no_path_retry",
	} {
		got := WithFlags(message, []string{"unmount", "my read_only data"})
		if got != message {
			t.Errorf("got  %s\nwant %s", got, message)
		}
	}
}

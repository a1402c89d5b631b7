package main

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/lund-storage/lund/daemon/volume/option"
)

// completionTimeout is as long as a person will wait after pressing tab.
const completionTimeout = 3 * time.Second

// addCompletions has the shell offer volumes, their directories, and the words that a flag takes.
func (a *app) addCompletions(root *cobra.Command) {
	choices := map[string][]string{}
	for _, o := range option.For(option.Attach) { // it takes every flag that has choices
		choices[o.FlagName()] = o.Flag.Choices
	}
	for _, cmd := range root.Commands() {
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			takesPath := f.Value.Type() == "FILE" || f.Value.Type() == "DIR"
			if !takesPath {
				complete := cobra.FixedCompletions(choices[f.Name], cobra.ShellCompDirectiveNoFileComp)
				cobra.CheckErr(cmd.RegisterFlagCompletionFunc(f.Name, complete))
			}
		})
		cmd.ValidArgsFunction = a.completeArgument
	}
}

func (a *app) completeArgument(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
	name := cmd.Name()
	takesVolumes := strings.Contains(cmd.Use, "NAME...")
	takesVolume := takesVolumes || name == "mount"
	switch {
	case name == "mount" && len(args) == 1:
		return nil, cobra.ShellCompDirectiveFilterDirs
	case name == "adopt" && len(args) == 1:
		return nil, cobra.ShellCompDirectiveDefault
	case (len(args) > 0 && !takesVolumes) || (!takesVolume && name != "unmount"):
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	volumes, _ := a.lund.Volumes(ctx) // a prompt is no place for an error
	var words []string
	for _, v := range volumes {
		if takesVolume {
			words = append(words, v.Name)
			continue
		}
		for _, m := range v.Mounts {
			words = append(words, m.Directory)
		}
	}
	return slices.DeleteFunc(words, func(word string) bool { return word != clean(word) || slices.Contains(args, word) }), cobra.ShellCompDirectiveNoFileComp
}

package main

import (
	"github.com/spf13/cobra"
)

func (a *app) stop() *cobra.Command {
	return &cobra.Command{
		Use:   "stop RUN",
		Short: "Stop a run; it loses nothing, and uses no workers",
		Args:  cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			return a.printStatus(a.Stop(command.Context(), args[0]))
		},
	}
}

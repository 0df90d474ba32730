//! Shell completions and the man page, both made from the definitions behind `--help`.

use clap::Command;
use clap_complete::{Generator, Shell};
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};
use std::io::{self, Write};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  postern completions bash > ~/.local/share/bash-completion/completions/postern
  postern completions zsh > ~/.zfunc/_postern
  postern completions fish > ~/.config/fish/completions/postern.fish")]
pub struct CompletionsArgs {
    shell: Shell,
}

pub fn completions(mut cli: Command, args: &CompletionsArgs) -> io::Result<()> {
    cli.set_bin_name("postern");
    cli.build();
    args.shell.try_generate(&cli, &mut io::stdout().lock())
}

/// One page, with the help of every command in it.
pub fn man(cli: Command) -> io::Result<()> {
    let mut cli = cli.disable_help_subcommand(true);
    cli.build();
    let mut commands = Roff::new();
    let start = cli.get_after_help().map(ToString::to_string).unwrap_or_default();
    commands.control("SH", ["EXAMPLES"]).control("nf", []).text([roman(start)]).control("fi", []);
    commands.control("SH", ["COMMANDS"]);
    describe_subcommands(&mut cli, &mut commands);

    let (page, mut out) = (Man::new(cli), io::stdout().lock());
    page.render_title(&mut out)?;
    page.render_name_section(&mut out)?;
    page.render_synopsis_section(&mut out)?;
    page.render_description_section(&mut out)?;
    page.render_options_section(&mut out)?;
    commands.to_writer(&mut out)?;
    out.flush()
}

fn describe_subcommands(parent: &mut Command, page: &mut Roff) {
    for command in parent.get_subcommands_mut().filter(|command| !command.is_hide_set()) {
        page.control("SS", command.get_bin_name()).control("nf", []);
        page.text([roman(command.render_help().to_string().trim_end())]).control("fi", []);
        describe_subcommands(command, page);
    }
}

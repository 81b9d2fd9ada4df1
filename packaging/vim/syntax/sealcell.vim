" Vim syntax for sealcell policies; see sealcell-policy(5).
if exists('b:current_syntax')
  finish
endif

syntax case ignore
syntax iskeyword @,48-57,_
syntax sync minlines=20

" A statement is known by its place: first on a line, or after a brace, a semicolon or `remove`.
syntax match sealcellStatement /\%(\%(^\|[{;]\|\<remove\s\)\s*\)\@80<=\a\w*/
" The word after one of these goes on with the same statement, even on the next line.
syntax match sealcellJoin /[,|]/ nextgroup=sealcellMethod,sealcellItem skipwhite skipnl
syntax match sealcellItem /\a\w*/ contained

syntax keyword sealcellModifier remove optional unlimited errno port at command untracked workspace
" As in `output 1MiB kill`; elsewhere it starts a statement.
syntax match sealcellModifier /\%(\w\s\+\)\@20<=kill\>/
syntax match sealcellModifier /\%(\<expect\s\+\)\@20<=\%(allow\|deny\)\>/
syntax keyword sealcellOperator if unless and or
syntax match sealcellOperator /[=!<>]=\|[<>&]/
syntax keyword sealcellArgument arg0 arg1 arg2 arg3 arg4 arg5
syntax keyword sealcellMethod GET HEAD POST PUT PATCH DELETE OPTIONS WEBSOCKET
syntax match sealcellGroup /@[a-z0-9_-]\+/
syntax match sealcellNumber /\<\d[a-z0-9.]*/
syntax match sealcellBadEscape /\\./ contained
syntax match sealcellEscape /\C\\\%([\\"nrt]\|x\x\x\)/ contained
syntax region sealcellString start=/"/ end=/"\|$/ contains=sealcellEscape,sealcellBadEscape
syntax match sealcellComment /#.*/ contains=@Spell

highlight default link sealcellStatement Statement
highlight default link sealcellModifier Type
highlight default link sealcellOperator Operator
highlight default link sealcellArgument Identifier
highlight default link sealcellMethod Constant
highlight default link sealcellGroup PreProc
highlight default link sealcellNumber Number
highlight default link sealcellString String
highlight default link sealcellEscape SpecialChar
highlight default link sealcellBadEscape Error
highlight default link sealcellComment Comment

let b:current_syntax = 'sealcell'

//! Declaring specs, and options that have a few possible values.

/// Declares a [`Spec`](super::Spec), whose own options stand under the heading after `in`.
///
/// A member is `name: Type`, where the type is `bool`, `Option<T>`, `Vec<T>` or another spec. `name | alias` gives it
/// a second name, `as "WORD"` a word for its value, and `where rule` a function that refuses bad values. Its doc
/// comment is its help: a line, and then perhaps paragraphs that only `--help` shows.
macro_rules! spec {
    (
        $(#[$meta:meta])*
        pub struct $spec:ident in $group:literal {$(
            $(#[doc = $doc:literal])+
            $name:ident $(| $alias:ident)*: $type:ty $(as $value:literal)? $(where $rule:expr)?,
        )*}
    ) => {
        $(#[$meta])*
        #[derive(Clone, Debug, Default)]
        #[non_exhaustive]
        pub struct $spec {$(
            $(#[doc = $doc])+
            pub $name: $type,
        )*}

        impl $crate::spec::Spec for $spec {}

        impl $crate::spec::Member for $spec {
            fn describe(_: $crate::spec::Field, fields: &mut Vec<$crate::spec::Field>) {$(
                let names = &[stringify!($name) $(, stringify!($alias))*];
                let own = $crate::spec::Field::new(names, $group, &[$($doc),+], &[$($value)?]);
                <$type as $crate::spec::Member>::describe(own, fields);
            )*}

            fn assign(
                &mut self,
                _: &[&'static str],
                field: &str,
                value: $crate::spec::Written<'_>,
            ) -> Option<$crate::error::Result<()>> {
                None$(.or_else(|| {
                    $crate::spec::Member::assign(&mut self.$name, &[stringify!($name) $(, stringify!($alias))*], field, value)
                }))*
            }

            fn list_given(&self, _: &'static str, names: &mut Vec<&'static str>) {
                $($crate::spec::Member::list_given(&self.$name, stringify!($name), names);)*
            }

            fn validate(&self) -> $crate::error::Result<()> {
                $(
                    $crate::spec::Member::validate(&self.$name)?;
                    $(self.$name.iter().try_for_each($rule).map_err(|cause| {
                        $crate::error::Error::in_field(stringify!($name), cause)
                    })?;)?
                )*
                Ok(())
            }
        }

        impl<'de> serde::Deserialize<'de> for $spec {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
                let fields = serde_json::Map::deserialize(deserializer)?;
                <Self as $crate::spec::Spec>::from_fields(&fields)
                    .map_err(|error| serde::de::Error::custom(error.spelled(|field| format!("`{field}`"))))
            }
        }
    };
}

/// Declares an enum that is the value of an option. Each variant has its name as it is typed and as JSON has it.
macro_rules! choices {
    (
        $(#[$meta:meta])*
        pub enum $enum:ident as $value:literal {$(
            #[doc = $doc:literal]
            $variant:ident = $name:literal,
        )*}
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
        #[non_exhaustive]
        pub enum $enum {$(
            #[doc = $doc]
            #[serde(rename = $name)]
            $variant,
        )*}

        impl $crate::spec::Value for $enum {
            const NAME: &'static str = $value;
            const IS_COMMA_SEPARATED: bool = true;

            fn choices() -> Vec<$crate::spec::Choice> {
                vec![$($crate::spec::Choice { name: $name, help: $doc.trim() }),*]
            }

            fn parse(text: &str) -> std::result::Result<Self, String> {
                Self::choose(text, &[$(Self::$variant),*])
            }
        }
    };
}

pub(crate) use {choices, spec};
